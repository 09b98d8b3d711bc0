#!/bin/sh
# Builds static, versioned archives and their checksums.
#   VERSION  default: git describe
#   TARGETS  default: Linux and macOS, on amd64 and arm64
#   DIST     default: dist/ in the checkout
set -eu

cd "$(dirname "$0")/.."
version=${VERSION:-$(git describe --tags --always --dirty)}
dist=${DIST:-dist}
case $version in *[!A-Za-z0-9.+_-]*)
	echo "VERSION may hold only letters, digits and . + _ -" >&2
	exit 2
esac
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p "$dist"

# The tag leaves text/template out, which lets the linker drop 4 MB of unused methods.
for target in ${TARGETS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64}; do
	os=${target%/*} arch=${target#*/}
	name=outbox-relay_${version}_${os}_$arch
	mkdir "$stage/$name"
	GOWORK=off CGO_ENABLED=0 GOOS=$os GOARCH=$arch GOFLAGS=${GOFLAGS--trimpath} \
		go build -tags urfave_cli_no_template -ldflags "-s -w -X main.version=$version" -o "$stage/$name/relay" ./cmd/relay
	for extra in README.md LICENSE docs deploy; do
		[ ! -e "$extra" ] || cp -R "$extra" "$stage/$name/"
	done
	tar -czf "$dist/$name.tar.gz" -C "$stage" "$name"
	echo "$dist/$name.tar.gz"
done

cd "$dist"
shasum -a 256 outbox-relay_"$version"_*.tar.gz >SHA256SUMS
