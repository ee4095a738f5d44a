apiVersion: v2
name: flowtime
description: A workflow scheduler, with its controller for Argo, Airflow and Nextflow pods.
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0" # scheduling gates
