# A four-stage pipeline whose middle crosses a WAN. Try:  --set jobs.gpt.schedule=gpipe  --set topology.wan.delay=20ms
version: 1
topology:
  kind: cross-dc
  rate: 100Gbit/s
  sites: 2
  site: {kind: star, hosts: 2}
  wan: {rate: 10Gbit/s, delay: 2ms}
scheme: cubic
jobs:
  - name: gpt
    kind: pipeline
    hosts: [h0, h1, h2, h3]
    schedule: 1f1b
    microbatches: 7
    forward: 10ms
    backward: 20ms
    activation: 12MB
    iterations: 3
