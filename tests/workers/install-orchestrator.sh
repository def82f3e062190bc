#!/usr/bin/env bash
# Adds airflow, dagster, n8n or prefect to what install.sh unpacked. Each is large, and has a folder of its own under /usr/local.
set -euo pipefail

ROOT=$(WORKERS_ALL=1 "$(dirname "$(readlink -f "$0")")/install.sh")
FOLDER=$ROOT/usr/local/$1

wheels() {
  python3 -m pip install -q --root-user-action ignore --no-warn-conflicts --target "$FOLDER" "$@"
  sed -i '1s|^#!.*python.*|#!/usr/bin/python3|' "$FOLDER"/bin/*
}

exec 9>"$FOLDER.lock"
flock 9
[[ ! -e $FOLDER/installed ]] || exit 0
rm -rf "$FOLDER"
case $1 in
  # Airflow's executor imports a name that Celery 5.7 has dropped.
  airflow) wheels 'apache-airflow[celery,postgres,redis]==3.3.2' 'celery<5.7' ;;
  dagster) wheels dagster==1.13.27 dagster-postgres==0.29.27 ;;
  prefect) wheels prefect==3.10.0 ;;
  n8n)
    micromamba create -q -y -p "$FOLDER" -c conda-forge --override-channels nodejs=24
    PATH=$FOLDER/bin:$PATH npm install --global --silent --no-audit --no-fund --ignore-scripts n8n@2.40.3
    ;;
esac
touch "$FOLDER/installed"
