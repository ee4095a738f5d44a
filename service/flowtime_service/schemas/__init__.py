"""The bodies of requests and replies. The same structs check, encode and document them."""
