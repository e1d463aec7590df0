listen: 127.0.0.1:8080
# swrr, vnswrr or ralb. For ralb, backends send their CPU use in the header x-cpu-percent.
algorithm: vnswrr
# IP addresses and weights. An edit is picked up within a second.
backends:
  127.0.0.1:9001: 3
  127.0.0.1:9002: 1
