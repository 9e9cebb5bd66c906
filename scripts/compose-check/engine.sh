# shellcheck shell=bash
# A Docker engine of the check's own. It runs inside the check's namespaces, and ends with them.

start_engine() {
    mount -t tmpfs tmpfs /run
    ip link set lo up
    export PATH=$cache/engine/usr/bin:$cache/engine/usr/sbin:$PATH
    export DOCKER_HOST=unix:///run/docker.sock DOCKER_CONFIG=$scratch/client
    unset DOCKER_CONTEXT

    # Without these two settings, the daemons would write to /opt and /etc.
    cat >"$scratch/containerd.toml" <<END
version = 2
root = "$scratch/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.grpc.v1.cri"]
END
    echo "{\"deprecated-key-path\": \"$scratch/key.json\"}" >"$scratch/daemon.json"

    containerd --config "$scratch/containerd.toml" >"$scratch/engine.log" 2>&1 &
    dockerd --config-file "$scratch/daemon.json" --containerd /run/containerd/containerd.sock \
        --data-root "$scratch/docker" --exec-opt native.cgroupdriver=cgroupfs --cgroup-parent "/$cgroup" \
        >>"$scratch/engine.log" 2>&1 &
    eventually "the engine answers" docker info
}

# An empty env file, so that the user's own .env changes nothing.
compose() { "$cache/compose/bin/docker-compose" --env-file /dev/null --ansi never "$@"; }
