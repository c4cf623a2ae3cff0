# Two unmodified training scripts on a fat-tree. Their output goes to the result's logs/.
version: 1
topology: {kind: fat-tree, k: 4, rate: 10Gbit/s}
scheme: gsched
jobs:
  - {name: ddp, kind: command, hosts: [h0, h4, h8, h12], command: [python, train_ddp.py], compute: 5ms}
  - {name: pipeline, kind: command, hosts: [h0, h5, h9, h13], command: [python, train_pipeline.py], gpu: T4}
