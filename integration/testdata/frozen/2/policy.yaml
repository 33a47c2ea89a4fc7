# Request rules and git rules.
version: 1
network:
  grants:
    - host: web.example
      ports: [80, 443]
      http: [{methods: [GET], path: /**}]
    - host: git.example
      ports: [443]
      git: [{repo: acme/tool}]
