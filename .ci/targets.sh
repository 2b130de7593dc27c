# Shared by .ci/core and .ci/aarch64, which source it from the repository's root.

target_dir=$(realpath -m "${CARGO_TARGET_DIR:-target}")

fail() {
    echo "error: $*" >&2
    exit 1
}

# cross TARGET COMMAND ARGS...: runs cargo for TARGET, building its standard library if rustup has
# not installed one.
cross() {
    local target=$1 command=$2 crates=std
    shift 2
    if [[ -d $(rustc --print sysroot)/lib/rustlib/$target ]]; then
        cargo "$command" --target "$target" "$@"
    else
        [[ $target == *-none-* ]] && crates=core
        RUSTC_BOOTSTRAP=1 cargo "$command" -Zbuild-std=$crates --target "$target" "$@"
    fi
}
