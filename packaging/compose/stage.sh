#!/usr/bin/env bash
# What docker-compose.yml does to its two servers.
#
#   stage.sh setup    creates the accounts and a table, and starts replication
#   stage.sh drift    damages two rows of the replica every five seconds, ROUNDS times or for ever
set -euo pipefail

run() { # HOST PORT STATEMENTS
    "$CLIENT" --no-defaults --protocol=tcp --host="$1" --port="$2" --user="${ADMIN_USER:-root}" \
        --skip-column-names --execute="$3"
}
on_source() { run "$SOURCE_HOST" "${SOURCE_PORT:-3306}" "$1"; }
on_replica() { run "$REPLICA_HOST" "${REPLICA_PORT:-3306}" "SET sql_log_bin = 0; $1"; }

setup() {
    # A second `docker compose up` finds everything in place.
    [[ $(on_replica "SHOW DATABASES LIKE 'shop'") ]] && return

    local on_both="CREATE USER IF NOT EXISTS patcher IDENTIFIED BY 'demo-patcher'" monitor writer follow
    if [[ $(on_source 'SELECT @@version') == *MariaDB* ]]; then
        monitor="BINLOG MONITOR"
        writer="SLAVE MONITOR, BINLOG ADMIN, READ_ONLY ADMIN"
        follow="CHANGE MASTER TO MASTER_HOST = '$SOURCE_HOST', MASTER_PORT = ${SOURCE_PORT:-3306},
            MASTER_USER = 'replicator', MASTER_PASSWORD = 'demo-replicator', MASTER_USE_GTID = slave_pos"
    else
        monitor="REPLICATION CLIENT"
        writer="TRIGGER, REPLICATION CLIENT, SESSION_VARIABLES_ADMIN, CONNECTION_ADMIN"
        follow="CHANGE REPLICATION SOURCE TO SOURCE_HOST = '$SOURCE_HOST', SOURCE_PORT = ${SOURCE_PORT:-3306},
            SOURCE_USER = 'replicator', SOURCE_PASSWORD = 'demo-replicator', SOURCE_SSL = 1, SOURCE_AUTO_POSITION = 1"
    fi
    on_source "
        SET sql_log_bin = 0;
        $on_both;
        GRANT SELECT, REPLICATION SLAVE, $monitor ON *.* TO patcher;
        CREATE USER IF NOT EXISTS replicator IDENTIFIED BY 'demo-replicator';
        GRANT REPLICATION SLAVE ON *.* TO replicator;
        SET sql_log_bin = 1;
        CREATE DATABASE IF NOT EXISTS shop;
        CREATE TABLE IF NOT EXISTS shop.orders (id INT PRIMARY KEY, state VARCHAR(10) NOT NULL)"
    on_replica "
        $on_both;
        GRANT SELECT, INSERT, UPDATE, DELETE, PROCESS, $writer ON *.* TO patcher;
        $follow;
        START REPLICA"
}

drift() {
    local round id
    for ((round = 1; round != ${ROUNDS:--1} + 1; round++)); do
        ((round == 1)) || sleep 5
        id=$(on_source "SELECT COALESCE(MAX(id), 0) + 1 FROM shop.orders")
        on_source "INSERT INTO shop.orders VALUES ($id, 'new')"
        until [[ $(on_replica "SELECT id FROM shop.orders WHERE id = $id" 2>/dev/null) ]]; do sleep 0.1; done

        echo "The replica loses order $id, and gains a stray order $((id + 1))."
        on_replica "DELETE FROM shop.orders WHERE id = $id; INSERT INTO shop.orders VALUES ($id + 1, 'stray')"
        on_source "UPDATE shop.orders SET state = 'paid' WHERE id = $id; INSERT INTO shop.orders VALUES ($id + 1, 'new')"
    done
}

case ${1:-} in
    setup) setup ;;
    drift) drift ;;
    *)
        echo "usage: stage.sh setup|drift" >&2
        exit 2
        ;;
esac
