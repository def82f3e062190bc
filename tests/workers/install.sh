#!/usr/bin/env bash
# Unpacks the real workers and servers into a directory, and prints its path. Test pods mount it as /usr.
# Nothing is installed on this machine, so no system service starts. Needs root, apt and pip.
# It is under WORKERS_CACHE, or else the temporary folder.
# WORKERS_ALL=1 adds those that only `make real-programs` and `make corpus` run, and also needs npm and micromamba.
set -euo pipefail

HERE=$(dirname "$(readlink -f "$0")")
# php-fpm would otherwise bring all of systemd.
PACKAGES=(busybox dash nginx php-fpm puma python3 redis-server ruby-sidekiq systemd-standalone-tmpfiles)
ALL=${WORKERS_ALL:+-all}
[[ -z $ALL ]] || PACKAGES+=(haproxy nats-server nodejs pgbouncer postgresql-15 rabbitmq-server
  golang-github-{gomodule-redigo,lib-pq,nats-io-go-nats,rabbitmq-amqp091-go}-dev lib{jakarta-annotation-api,postgresql-jdbc,rabbitmq-client,slf4j,tomcat10-embed}-java
  php-{cli,laravel-framework,redis} rake ruby-{activejob,delayed-job-active-record,pg})
RECIPE=$(cat "$HERE/install.sh" "$HERE"/requirements*.txt | sha256sum | cut -c1-12)$ALL
ROOT=${WORKERS_CACHE:-${TMPDIR:-/tmp}}/idlefirst-workers-$RECIPE

download_debs() {
  # With an empty package database, apt fetches every dependency.
  apt-get install -qq -y --download-only --no-install-recommends -o Debug::NoLocking=1 -o APT::Sandbox::User=root \
    -o Dir::State::status=/dev/null -o Dir::Cache::archives="$1" -o Dir::Cache::pkgcache= "${PACKAGES[@]}"
}

unpack_debs() {
  local root=$1 dir deb applet
  mkdir -p "$root/debs/partial"
  download_debs "$root/debs" || { apt-get update -qq && download_debs "$root/debs"; }
  for dir in bin sbin lib lib64; do mkdir -p "$root/usr/$dir" && ln -s "usr/$dir" "$root/$dir"; done
  for deb in "$root"/debs/*.deb; do
    dpkg-deb --fsys-tarfile "$deb" | tar -x -C "$root" --keep-directory-symlink --exclude=./usr/share/{doc,locale,man}
  done
  rm -r "$root/debs"
  ln -sr "$root"/usr/sbin/php-fpm?* "$root/usr/bin/php-fpm"
  ln -sr "$root/usr/sbin/nginx" "$root/usr/bin/nginx"
  for applet in cat env sleep; do [[ -e $root/usr/bin/$applet ]] || ln -s busybox "$root/usr/bin/$applet"; done
}

install_wheels() {
  local root=$1 version
  version=$(basename "$(readlink "$root/usr/bin/python3")")
  local pip=(python3 -m pip install -q --root-user-action ignore --no-compile --only-binary :all: --python-version "${version#python}")
  "${pip[@]}" --target "$root/usr/local/lib/$version/dist-packages" -r "$HERE/requirements$ALL.txt"
  # It asks for an older redis than the others allow, and works with theirs.
  [[ -z $ALL ]] || "${pip[@]}" --target "$root/arq" --no-deps arq==0.28.0
  [[ -z $ALL ]] || cp -r "$root"/arq/* "$root/usr/local/lib/$version/dist-packages"
  # Apart from the rest, so that only the tests that ask for it have it.
  "${pip[@]}" --target "$root/usr/local/titles" setproctitle
  mv "$root/usr/local/lib/$version/dist-packages/bin" "$root/usr/local/bin"
  sed -i '1s|^#!.*python.*|#!/usr/bin/python3|' "$root"/usr/local/bin/*
  # Pods mount it read-only, and would each compile every module they import.
  chroot "$root" python3 -m compileall -qq "/usr/lib/$version" /usr/local || true
}

install_others() {
  local root=$1
  npm install --silent --no-audit --no-fund --prefix "$root/usr/local/node" bullmq@6.9.0 ioredis \
    @aws-sdk/client-sqs@3.1193.0 amqplib@2.4.4 nats@2.29.3 pg@8.23.1
  micromamba create -q -y -p "$root/usr/local/conda" -c conda-forge --override-channels temporalio-cli=1.7.0 go-nocgo=1.26 openjdk=25
  ln -sr "$root"/usr/local/conda/{bin/temporal,lib/jvm/bin/java} "$root/usr/local/bin"
  ln -sr "$root"/usr/sbin/{haproxy,pgbouncer} "$root/usr/bin"
  ln -sr "$root"/usr/bin/php[0-9]* "$root/usr/bin/php"
}

exec 9>"$ROOT.lock"
flock 9
if [[ ! -d $ROOT ]]; then
  echo "workers: installing in $ROOT" >&2
  rm -rf "$ROOT.partial"
  unpack_debs "$ROOT.partial" >&2
  install_wheels "$ROOT.partial" >&2
  [[ -z $ALL ]] || install_others "$ROOT.partial" >&2
  mv "$ROOT.partial" "$ROOT"
fi
echo "$ROOT"
