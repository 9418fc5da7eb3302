# What every scene can use. The sandbox has put SOURCE_*, REPLICA_*, CLIENT and SCRATCH in the environment.
# shellcheck shell=bash

bold='' plain=''
if [[ -t 1 ]]; then bold=$'\e[1m' plain=$'\e[0m'; fi

say() { printf '\n%s# %s%s\n' "$bold" "$*" "$plain"; }

fail() {
    echo "The demo failed: $*" >&2
    exit 1
}

# sql source|replica STATEMENTS [CLIENT_OPTION...]
sql() {
    local socket=${1^^}_SOCKET
    "$CLIENT" --no-defaults --socket="${!socket}" --user=root --skip-column-names "${@:3}" --execute="$2"
}

# show source|replica STATEMENTS: the same, in view.
show() {
    printf '%s> %s\n' "$1" "$2"
    sql "$1" "$2" --column-names --table
}

# drift STATEMENTS: changes the replica alone.
drift() {
    printf 'replica> %s\n' "$1"
    sql replica "SET sql_log_bin = 0; $1"
}

# patcher EXPECTED_STATUS [ARGUMENT...]
patcher() {
    local expected=$1 status=0
    shift
    printf '$ st-replication-patcher%s\n' "${*:+ $*}"
    st-replication-patcher "$@" || status=$?
    ((status == expected)) || fail "the exit status is $status, not $expected"
}

# Waits until the replica has applied all that the source has logged.
catch_up() {
    local waited
    if [[ $(sql source 'SELECT @@version') == *MariaDB* ]]; then
        waited=$(sql replica "SELECT MASTER_GTID_WAIT('$(sql source 'SELECT @@gtid_binlog_pos')', 120)")
    else
        waited=$(sql replica "SELECT WAIT_FOR_EXECUTED_GTID_SET('$(sql source 'SELECT @@GLOBAL.gtid_executed')', 120)")
    fi
    [[ $waited == 0 ]] || fail "the replica did not catch up"
}

# checksums equal|different TABLE
checksums() {
    local source replica found=different
    source=$(sql source "CHECKSUM TABLE $2" | cut -f2)
    replica=$(sql replica "CHECKSUM TABLE $2" | cut -f2)
    [[ $source =~ ^[0-9]+$ ]] || fail "the source has no table $2"
    [[ $source == "$replica" ]] && found=equal
    printf 'CHECKSUM TABLE %s: source %s, replica %s: %s\n' "$2" "$source" "$replica" "$found"
    [[ $found == "$1" ]] || fail "the checksums should be $1"
}

# Makes this look like the replica's host to an operator, and creates a small shop on the pair.
set_stage() {
    export HOME=$SCRATCH ST_SYSCONFDIR=$SCRATCH MYSQL_UNIX_PORT=$REPLICA_SOCKET
    unset MYSQL_HOME MARIADB_HOME MYSQL_HOST MYSQL_PWD MYSQL_TCP_PORT MYSQL_TEST_LOGIN_FILE
    printf '[client]\nuser=root\nsocket=%s\n' "$REPLICA_SOCKET" >"$HOME/.my.cnf"
    cd "$HOME" || exit
    sql source "
        GRANT SELECT, REPLICATION CLIENT ON *.* TO repl;
        CREATE DATABASE shop;
        CREATE TABLE shop.orders (
            id INT PRIMARY KEY, customer VARCHAR(40) NOT NULL, total DECIMAL(8, 2) NOT NULL, state VARCHAR(10) NOT NULL);
        INSERT INTO shop.orders VALUES
            (1, 'c-104', 19.90, 'new'), (2, 'c-221', 250.00, 'new'), (3, 'c-104', 7.45, 'new'),
            (4, 'c-380', 64.00, 'new'), (5, 'c-015', 12.10, 'new')"
    catch_up
}
