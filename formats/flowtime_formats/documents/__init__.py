"""From a file's bytes to text, and from JSON or YAML text to plain values."""
