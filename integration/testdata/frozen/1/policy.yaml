# Every field of version 1.
version: 1
network:
  access: restricted
  grants:
    - web.example
    - "**.cdn.example:443,8000-8100"
    - udp://other.example:7
    - icmp://203.0.113.0/24
    - "[2001:db8::/32]:*"
    - localhost:5432
    - id: source
      host: git.example
      protocol: tcp
      ports: [22, 443-444]
      binary: /usr/bin/git
  deny:
    - b.a.cdn.example
    - {host: 2001:db8::7, ports: [22]}
filesystem:
  read: [/usr/share]
  write: [/run/frozen]
  hide: [/etc/hostname]
  workdir: /run/frozen
env: [LANG, GREETING=hello]
secrets: [TOKEN]
user: "4242:4242"
limits: {timeout: 1m, grace: 500ms, memory: 256MiB, cpus: 1.5, pids: 64, maxOutput: 1MB, scratch: 16M}
