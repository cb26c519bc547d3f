#!/usr/bin/env bash
# Train on a head and two nodes, while the second node suffers the given faults. See README.md.
# run.sh "CPUS_OF_NODE_1 CPUS_OF_NODE_2" "FAULT..." [--set KEY=INTEGER]...
cd "$(dirname "$0")" || exit
read -r first second <<<"$1"
faults=$2 out=$(mktemp -d)/run
shift 2
export STEP_S=${STEP_S:-0.02}
# Nothing is uploaded, because the nodes would delete each other's copies on their one disk.
export RLSYS_SUBMITTED=1 PYTHONPATH=$PWD:$PYTHONPATH
source "${HOSTS:-./hosts.sh}"
host head 1; host n1 2; host n2 3
head_up head; node_up n1 "$first"; node_up n2 "$second"

say() { echo "$(date +%T) $*"; }
# Lists the processes of a host whose command line matches.
running() { on "$1" "pgrep --ns \$\$ --nslist net -f '$2'"; }
alive() { running "$1" '^[^ ]*/raylet ' >/dev/null; }
on head "echo \$\$ >$out.pid; exec rlsys train job.toml --address $HEAD:6379 --out $out \
  --workers $((first + second)) --set runtime.checkpoint_every_s=5 $*" 2>&1 |
  while read -r line; do say "$line" && echo "$line" >>"$out.log"; done &
until compgen -G "$out/metrics/*" >/dev/null || ! kill -0 $!; do sleep 1; done
sleep "${REST_S:-15}"

for fault in $faults; do
  say "== $fault"
  case $fault in
  power) power_off n2; sleep 50 ;;
  learner) on n2 "kill -9 $(running n2 '^ray::LearnerActor' | head -1)" ;;
  *)
    cut_off n2; sleep "$fault"; heal n2
    say "== healed"
    while alive n2 && grep '^The node' "$out.log" | tail -1 | grep -q silent; do sleep 1; done
    sleep 6
    # Ray ends a node that it has declared dead. A cluster's manager would start it again.
    alive n2 || { say "== restarting the node" && node_up n2 "$second"; }
    ;;
  esac
  sleep "${REST_S:-15}"
done
on head "kill $(cat "$out.pid")"
wait $!
python compare.py "$out" "$@"
