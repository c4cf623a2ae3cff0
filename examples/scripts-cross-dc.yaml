# Two unmodified training scripts, each with ranks in two sites that a WAN joins.
version: 1
topology: {kind: cross-dc, sites: 2, site: {kind: star, hosts: 4}, wan: {rate: 1Gbit/s, delay: 5ms}}
jobs:
  - {name: ddp, kind: command, hosts: [h0, h1, h4, h5], command: [python, train_ddp.py], compute: 5ms}
  - {name: pipeline, kind: command, hosts: [h2, h3, h6, h7], command: [python, train_pipeline.py], gpu: T4}
