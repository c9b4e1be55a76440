# Shared by the scripts: source it from the project's root.

# need PACKAGE...: install those of Debian's packages that are missing.
need() {
    local missing=() package sudo=
    for package in "$@"; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    if ! command -v apt-get >/dev/null; then
        echo "This is not Debian. Make sure that these are installed: ${missing[*]}" >&2
        return 0
    fi
    [ "$(id -u)" = 0 ] || sudo=sudo
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# environment FOLDER PIP-ARGUMENT...: a virtual environment, refreshed when pyproject.toml changes.
environment() {
    local folder=$1 stamp
    shift
    stamp="$folder/.installed-$({ cat pyproject.toml; echo "$@"; } | cksum | cut -d ' ' -f 1)"
    if [ ! -e "$stamp" ]; then
        python3 -c 'import ensurepip' 2>/dev/null || need python3-venv
        python3 -m venv "$folder"
        "$folder/bin/pip" install -q 'pip>=25.1'
        "$folder/bin/pip" install -q "$@"
        touch "$stamp"
    fi
    export PATH="$PWD/$folder/bin:$PATH"
    unset PYTHONDONTWRITEBYTECODE  # Without cached bytecode, each command starts far slower.
}

test_tools() {
    need postgresql redis-server mariadb-server pgbouncer chromium supervisor systemd openssl
    environment .venv -e '.[all]' --group dev
}
