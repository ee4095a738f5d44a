"""Workflow files: native JSON and YAML, Pegasus DAX and YAML, WfFormat, Argo, and job shops."""
