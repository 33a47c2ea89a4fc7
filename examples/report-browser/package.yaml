# Needs Debian's nodejs and chromium. docs/installations.md shows it in use.
name: report-browser
command: [/usr/bin/node, /package/main.js]
files: ./dist
# The sign-in's hosts cannot be listed in advance. This field grants nothing,
# but lets an admin allow unrestricted access.
workspaceAdminMayAllowUnrestricted: true
auth: [SITE_PASSWORD]
settings: [TARGET_URL]
input:
  type: object
  required: [query]
  properties:
    query: {type: string}
state: {path: /state/cookies.json}
policy:
  network:
    grants: [reports.example]
