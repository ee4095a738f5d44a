# Trains two models and keeps the better. Training needs a machine labelled gpu=a100.
on_failure: cancel
tasks:
  - id: prepare
    type: prepare
    runtime: 120
  - id: train-small
    type: train
    runtime: 600
    parents: [prepare]
    requires: {gpu: a100}
  - id: train-large
    type: train
    runtime: 1500
    parents: [prepare]
    requires: {gpu: a100}
  - id: choose
    type: choose
    runtime: 30.5
    parents: [train-small, train-large]
