"""The bodies of the REST API's requests and replies, which the client and the service share.

The service checks requests with these structs, writes replies with them, and makes its OpenAPI
document from them. Docstrings and descriptions here are therefore shown to users.

Requests refuse unknown fields. Replies ignore them, and have plain text for states and reasons, so
that a client can read a newer service's replies. Give a new reply field a default, so that a client
can also read an older service's.
"""
