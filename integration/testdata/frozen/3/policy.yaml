# The fields for requests, credentials and files.
version: 1
network:
  grants:
    - GET http://web.example/public/**
    - host: web.example
      ports: [443]
      http: [POST /issues, {methods: [PUT, PATCH], path: /labels/*}]
    - {host: other.example, http: read-only}
    - host: git.example
      ports: [443]
      git: ["acme/*", {repo: acme/app, push: ["refs/heads/agent/**"], delete: true}]
    - {host: tools.example, ports: [22], binary: /opt/tool/**}
  deny:
    - GET http://web.example/public/private/**
filesystem:
  read:
    - {path: /run/frozen/data, at: /data}
    - {path: /run/frozen/missing, optional: true}
  overlay: [/run/frozen/site]
  hide: ["**/*.key"]
  workdir: /run/frozen/site
permit: [perf]
env: [LAN*]
secrets:
  - {name: TOKEN, hosts: [web.example], headers: [Private-Token]}
  - {name: UNSET_TOKEN, optional: true}
