version: 1
topology: {kind: dumbbell, rate: 1Gbit/s, delay: 10us, mtu: 9000, loss: 0%, jitter: 0s, hosts: 4}
hosts: {}
tcp: {rto_min: 10ms, initial_window: 10, slow_start_after_idle: false}
scheme: priority
schemes:
  priority: {ecn_scale: 1.0, paced: false}
clock: virtual
seed: 1
scale: 1
noise: true
batch_reads: true
control_delay: 250us
sample_interval: 4ms
capture: []
capture_length: 128B
capture_limit: 200MB
jobs:
- name: a
  kind: allreduce
  hosts: [h0, h2]
  iterations: 4
  start: 0s
  priority: 0
  jitter: 0%
  dtype: fp32
  bytes: 200kB
  compute: 2ms
- name: b
  kind: pipeline
  hosts: [h1, h3]
  iterations: 2
  start: 0s
  priority: 1
  jitter: 0%
  schedule: 1f1b
  microbatches: 2
  forward: 1ms
  backward: 1ms
  activation: 50kB
  replicas: 1
  tensor_parallel: 1
  reduce: hierarchical
  connections: 1
events:
- {at: 8ms, link: s0:s1, rate: 500Mbit/s}
