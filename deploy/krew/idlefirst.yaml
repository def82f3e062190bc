# A template for the krew index, which `deploy/dist.sh krew` fills in.
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: idlefirst
spec:
  version: ${VERSION}
  homepage: ${HOMEPAGE}
  shortDescription: See which pods are busy and which go next
  description: |
    Shows which pods are working, the order in which a scale-down would take
    them, and what holds each node. Explains one pod, finds settings that would
    lose work, and adds idlefirst's drain hook to manifests.
  caveats: |
    status and why need idlefirst in the cluster. For completion, link this
    plugin as kubectl_complete-idlefirst somewhere on your PATH.
  platforms:
    - selector:
        matchLabels: {os: linux, arch: amd64}
      uri: ${DOWNLOADS}/kubectl-idlefirst_${VERSION}_linux_amd64.tar.gz
      sha256: ${SHA256_LINUX_AMD64}
      bin: kubectl-idlefirst
    - selector:
        matchLabels: {os: linux, arch: arm64}
      uri: ${DOWNLOADS}/kubectl-idlefirst_${VERSION}_linux_arm64.tar.gz
      sha256: ${SHA256_LINUX_ARM64}
      bin: kubectl-idlefirst
    - selector:
        matchLabels: {os: darwin, arch: amd64}
      uri: ${DOWNLOADS}/kubectl-idlefirst_${VERSION}_darwin_amd64.tar.gz
      sha256: ${SHA256_DARWIN_AMD64}
      bin: kubectl-idlefirst
    - selector:
        matchLabels: {os: darwin, arch: arm64}
      uri: ${DOWNLOADS}/kubectl-idlefirst_${VERSION}_darwin_arm64.tar.gz
      sha256: ${SHA256_DARWIN_ARM64}
      bin: kubectl-idlefirst
