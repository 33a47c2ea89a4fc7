# Download Debian or Ubuntu packages into the project. The system folders are read-only,
# so apt keeps its lists in /tmp, and you install the packages outside the sandbox.
#   postern run -p apt.yaml -w . -- sh -c 'mkdir -p /tmp/apt/lists/partial /tmp/apt/archives/partial &&
#     set -- -o Dir::State=/tmp/apt -o Dir::Cache=/tmp/apt && apt-get "$@" update && apt-get "$@" download jq'
version: 1
network:
  grants:
    - deb.debian.org
    - security.debian.org
    - archive.ubuntu.com
    - "*.archive.ubuntu.com"
    - security.ubuntu.com
    - ports.ubuntu.com
    # apt follows these mirrors' SRV records, which name Debian's CDN.
    - debian.map.fastlydns.net
filesystem:
  read: [/var/lib/dpkg]
limits: {timeout: 10m}
