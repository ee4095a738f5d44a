"""What the routes share: reading requests, refusing them, paging, and OpenAPI."""
