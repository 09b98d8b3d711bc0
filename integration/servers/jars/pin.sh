#!/bin/sh
# Prints the lock file that servers.Jars reads: the SHA-256 and Maven Central
# path of each named artifact and of its run-time dependencies. Needs mvn.
#
#   pin.sh GROUP:ARTIFACT:VERSION... > NAME.lock
set -eu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
repository=$HOME/.m2/repository

{
	echo '<project><modelVersion>4.0.0</modelVersion><groupId>pin</groupId><artifactId>pin</artifactId><version>0</version><dependencies>'
	printf '%s\n' "$@" | while IFS=: read -r group artifact version; do
		echo "<dependency><groupId>$group</groupId><artifactId>$artifact</artifactId><version>$version</version></dependency>"
	done
	echo '</dependencies></project>'
} >"$work/pom.xml"

mvn -q -B -f "$work/pom.xml" -Dmaven.repo.local="$repository" dependency:build-classpath \
	-DincludeScope=runtime -Dmdep.outputFile="$work/classpath" >&2

echo "# pin.sh $*"
cd "$repository"
tr : '\n' <"$work/classpath" | sed "s|^$repository/||" | xargs sha256sum
