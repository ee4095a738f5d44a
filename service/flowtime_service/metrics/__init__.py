"""The API's Prometheus metrics. Their names are public: docs/metrics.md lists them."""
