#!/usr/bin/env bash
# Builds the corpus into a folder, with the compilers and libraries that tests/workers/install.sh unpacked.
set -euo pipefail

PROGRAMS=$1 OUT=$2
TOOLS=$PROGRAMS/usr/local/conda
cd "$(dirname "$(readlink -f "$0")")"
mkdir -p "$OUT"

cp brokers.py python/*.py node/*.cjs ../workers/app/ledger.py "$OUT"
for main in go/*/main.go; do
  worker=$(dirname "$main")
  GO111MODULE=off CGO_ENABLED=0 GOPATH=$PROGRAMS/usr/share/gocode GOCACHE=$PROGRAMS/go-cache \
    "$TOOLS/go/bin/go" build -o "$OUT/${worker#go/}" "./$worker"
done
cp -L "$PROGRAMS"/usr/share/java/{amqp-client,postgresql,slf4j-api,slf4j-nop}.jar "$OUT"
"$TOOLS/lib/jvm/bin/javac" -nowarn -cp "$OUT/*" -d "$OUT" java/*.java

openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=sqs -addext subjectAltName=DNS:sqs -keyout "$OUT/sqs.key" -out "$OUT/sqs.crt" 2>/dev/null
"$TOOLS/lib/jvm/bin/keytool" -importcert -noprompt -storepass corpus -keystore "$OUT/trust.p12" -file "$OUT/sqs.crt"
