# `.ci/package` fills in what stands between at signs.
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: sexton
spec:
  version: "@TAG@"
  homepage: "@REPOSITORY@"
  shortDescription: Explain stuck and planned deletions
  description: |
    `why` says what holds up a deletion, `plan` what a deletion would take with it, `tree` who owns what, and `scan`
    what is wrong with a cluster's owner references. None of them writes anything.
  platforms:
    - selector:
        matchLabels: {os: linux, arch: amd64}
      uri: "@REPOSITORY@/releases/download/@TAG@/sexton-@TAG@-linux-amd64.tar.gz"
      sha256: "@SHA256@"
      bin: sexton
