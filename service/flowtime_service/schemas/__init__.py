"""Query strings and the trace format. The other bodies are in `flowtime_client.api`."""
