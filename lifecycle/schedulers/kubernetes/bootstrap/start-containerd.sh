# Starts containerd. With the arguments `config dump`, prints the configuration that it would start with.
#
# config.toml is in format 2, which containerd 1 and 2 both read. Beside a drop-in of a later format, such as the GPU
# Operator's, containerd 2 ignores the settings of config.toml or does not start. So containerd converts them first.
set -eu

config=/etc/containerd/config.toml
scratch=/run/containerd/lifecycle
older=
newer=
IFS='
'
imports() {
    sed -n 's/^imports *= *//p' "$config" | grep -o '"[^"]*"' | tr -d '"' | sed 's|^[^/]|/etc/containerd/&|'
}
for file in $(imports); do
    entry="\"$(printf %s "$file" | sed 's/["\\]/\\&/g')\", "
    if [ ! -f "$file" ]; then
        continue
    elif grep -Eq '^version *= *([3-9]|[1-9][0-9])' "$file"; then
        newer=$newer$entry
    else
        older=$older$entry
    fi
done

if [ -n "$newer" ]; then
    mkdir -p -m 711 /run/containerd
    # The settings may hold a registry's password.
    mkdir -p -m 700 "$scratch"
    { printf 'imports = [%s]\n' "$older"; sed '/^imports *=/d' "$config"; } > "$scratch/older.toml"
    containerd --config "$scratch/older.toml" config dump > "$scratch/converted.toml"
    config=$scratch/config.toml
    { printf 'imports = [%s]\n' "$newer"; sed '/^imports *=/d' "$scratch/converted.toml"; } > "$config"
fi
exec containerd --config "$config" "$@"
