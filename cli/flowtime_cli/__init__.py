"""The `flowtime` command."""
