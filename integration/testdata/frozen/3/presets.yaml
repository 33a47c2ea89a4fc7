# Fields whose meaning depends on the host, or on a list that may grow.
network:
  grants: ["preset:pypi", {preset: npm, http: read-only}]
with: [git, python]
permit: [user-namespaces]
