"""The live page and the API's reference. Neither loads anything from outside."""
