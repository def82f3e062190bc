#!/usr/bin/env bash
# Loads workers:test into the cluster in CLUSTER_DIR. It holds the app alone: pods mount what install.sh unpacked.
set -euo pipefail

HERE=$(dirname "$(readlink -f "$0")")
PROGRAMS=$("$HERE/install.sh")
IMAGE=$(mktemp -d)
trap 'rm -rf "$IMAGE"' EXIT

cd "$IMAGE"
mkdir -p app etc/nginx run tmp usr var/{lib,log}/nginx
ln -s usr/{bin,lib,lib64,sbin} .
cp -r "$HERE"/app/* "$HERE/../../deploy/examples/celery_jobs.py" app
cp "$PROGRAMS/etc/nginx/fastcgi_params" etc/nginx
if [[ -n ${WORKERS_ALL:-} ]]; then
  "$HERE/../corpus/build.sh" "$PROGRAMS" "$IMAGE/corpus"
  JDK=$PROGRAMS/usr/local/conda/lib/jvm/bin
  cp -L "$PROGRAMS"/usr/share/java/{tomcat10-embed-core,jakarta-annotation-api}.jar app
  "$JDK/javac" -cp 'corpus:app/*' -d app app/Web.java
  "$JDK/jar" -c -f app/web.jar -e Web -m <(echo 'Class-Path: /corpus/ tomcat10-embed-core.jar jakarta-annotation-api.jar') -C app Web.class
fi
printf '%s\n' root:x:0:0::/: www-data:x:33:33::/: app:x:1000:1000::/tmp: nobody:x:65534:65534::/: >etc/passwd
printf '%s\n' root:x:0: www-data:x:33: app:x:1000: nogroup:x:65534: >etc/group
echo 'hosts: files' >etc/nsswitch.conf
chmod -R a+rX . && chmod 1777 tmp
"$HERE/../cluster/cluster" image workers:test "$IMAGE"
