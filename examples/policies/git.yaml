# Fetch from and push to GitHub over HTTPS.
#   postern run -p git.yaml -w . -- git clone https://github.com/golang/example
version: 1
network:
  grants:
    # Only git and the helpers that it starts may connect. They can reach any repository on the host.
    - {id: github, host: github.com, ports: [443], binary: /usr/bin/git}
env: [GIT_TERMINAL_PROMPT=0]
limits: {timeout: 10m}
