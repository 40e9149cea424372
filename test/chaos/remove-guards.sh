#!/usr/bin/env bash
# Shows that the chaos test can fail. It takes one guard at a time out of the
# product, in a build overlay, and expects the test to report the matching harm.
#
# Usage: test/chaos/remove-guards.sh [GUARD...]
set -euo pipefail
cd "$(dirname "$0")/../.."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
chosen=" $* "
unmet=$chosen
status=0

# without GUARD FILE TEXT REPLACEMENT HARM
without() {
	local guard=$1 file=$PWD/pkg/$2 text=$3 replacement=$4 harm=$5 source
	[[ $chosen == "  " || $chosen == *" $guard "* ]] || return 0
	unmet=${unmet// $guard / }

	source=$(<"$file")
	if [[ $source != *"$text"* || ${source#*"$text"} == *"$text"* ]]; then
		echo "FAIL $guard: $file must hold this text exactly once; update this script: $text" >&2
		status=1
		return
	fi
	printf '%s\n' "${source%%"$text"*}$replacement${source#*"$text"}" >"$scratch/edited.go"
	printf '{"Replace": {"%s": "%s"}}\n' "$file" "$scratch/edited.go" >"$scratch/overlay.json"

	if go test -count=1 -vet=off -overlay "$scratch/overlay.json" ./test/chaos >"$scratch/log" 2>&1; then
		echo "FAIL $guard: the test passes without it" >&2
		status=1
	elif grep -E -m1 -o "$harm" "$scratch/log" >"$scratch/harm"; then
		echo "ok   $guard: $(head -n1 "$scratch/harm")"
	else
		echo "FAIL $guard: the test failed, but did not say \"$harm\":" >&2
		head -n 40 "$scratch/log" >&2
		status=1
	fi
}

without cloud-doubt controllers/cloud/nodelifecycle/decide.go \
	'case e.trust == refuted:' 'case false:' \
	'Node \S+ was deleted while its instance was \w+'

without claim-finalizer controllers/cloud/volume/provision.go \
	'addFinalizer(claim, c.provisioning)' '' \
	'the disk of \S+ outlived its claim and volume'

without service-finalizer controllers/cloud/service/sync.go \
	's.Finalizers = append(s.Finalizers, c.finalizer)' '' \
	'the balancer of \S+ outlived its Service'

without cluster-uid cloudprovider/providers/local/inventory.go \
	', clusterUIDTag: p.clusterUID}' '}' \
	'Delete\w+ was asked of the foreign \S+'

without retained-mark controllers/cloud/orphan/survey.go \
	'r.Retained || ' '' \
	'the disk of \S+ was deleted though retained'

if [[ -n ${unmet// /} ]]; then
	echo "no such guard:$unmet" >&2
	status=1
fi
exit $status
