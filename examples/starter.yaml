# Two training jobs collide on one link. Things to try:
#
#   trainbed check examples/starter.yaml                    (shows every default)
#   trainbed run examples/starter.yaml
#   trainbed run examples/starter.yaml --scheme priority    (a goes first, and the jobs fall into taking turns)
#   trainbed compare examples/starter.yaml --schemes dctcp,priority,gsched
version: 1

# h0 --+            +-- h2
#      s0 -------- s1
# h1 --+            +-- h3
topology:
  kind: dumbbell      # or star, leaf-spine, fat-tree, cross-dc, file: see docs/networks.md
  hosts: 4
  rate: 10Gbit/s      # of every link. Rates, sizes and times always have a unit
  delay: 10us         # one way, per link
  mtu: 9000
  # bottleneck: {rate: 5Gbit/s}    # the middle link alone
  # buffer: 4MB                    # of each switch queue
  # ecn: 180kB                     # the backlog from which a queue marks packets

scheme: dctcp         # how traffic is controlled: cubic, bbr, priority, gsched and others: see docs/schemes.md
seed: 1               # the same seed repeats a run exactly
capture: [h0]         # saves this host's packet headers, for Wireshark

# An iteration computes for 20 ms, and then sums a tensor with gloo. With the link to itself, the sum takes 16 ms.
jobs:
  - name: a
    kind: allreduce   # or pipeline, command and others: see docs/workloads.md
    hosts: [h0, h2]   # one for each rank
    bytes: 20MB       # the tensor's size
    compute: 20ms
    iterations: 8
    priority: 0       # 0 is the highest and 7 the lowest, for schemes that use it

  - name: b
    kind: allreduce
    hosts: [h1, h3]
    bytes: 20MB
    compute: 20ms
    iterations: 8
    priority: 1
