"""One real hour of a production cluster: 3 million tasks of Alibaba's cluster-trace-v2018."""
