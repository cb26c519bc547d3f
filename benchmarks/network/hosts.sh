# Hosts for run.sh: named network namespaces on one switch, which has no route out.
[ -z "$(ip route)" ] || { echo "Start this with: unshare --net --mount --pid --fork --mount-proc"; exit 2; }
mount -t tmpfs none /run
ip link set lo up
ip link add switch up type bridge
export HOME=$(mktemp -d) RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=
export RAY_TMPDIR=$HOME RAY_AUTH_MODE=token RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex())')
export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0
echo '{}' >"$HOME/ray_bootstrap_config.yaml" # This keeps Ray from asking a cloud who it is.
declare -A IP

host() {
  IP[$1]=10.0.0.$2
  ip netns add "$1"
  ip link add "to-$1" up master switch type veth peer name cable netns "$1"
  printf '%s\n' "addr add ${IP[$1]}/24 dev cable" "link set cable up" "link set lo up" | ip -n "$1" -batch -
}
on() { ip netns exec "$1" bash -c "$2"; }
head_up() { HEAD=${IP[$1]} && on "$1" "python node.py $HEAD 0"; }
node_up() { on "$1" "python node.py ${IP[$1]} $2 $HEAD:6379"; }
cut_off() { bridge link set dev "to-$1" state disabled; }
heal() { bridge link set dev "to-$1" state forwarding; }
power_off() { cut_off "$1" && kill -9 $(ip netns pids "$1"); }
