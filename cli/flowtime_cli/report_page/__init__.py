"""The page that `compare --report` writes."""
