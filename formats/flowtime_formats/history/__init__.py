"""What an engine recorded of its past runs: Nextflow's traces and finished Argo Workflows."""
