"""The Kubernetes controller. Use it through `flowtime kubernetes`."""
