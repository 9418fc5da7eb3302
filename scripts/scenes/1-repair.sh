# A replica that skips errors drifts, and is repaired from its error log.
# shellcheck shell=bash disable=SC2034

pair_options=()

play() {
    say "A $(sql source 'SELECT @@version') source, and a replica that skips errors 1032 and 1062."
    checksums equal shop.orders

    say "Somebody writes to the replica."
    drift "DELETE FROM shop.orders WHERE id = 2"
    drift "INSERT INTO shop.orders VALUES (6, 'test', 0, 'test')"

    say "Work goes on at the source. The replica skips two errors, and with the first it drops row 3's update."
    show source "UPDATE shop.orders SET state = 'paid' WHERE id <= 3"
    show source "INSERT INTO shop.orders VALUES (6, 'c-502', 31.50, 'new')"
    catch_up
    show replica "SELECT * FROM shop.orders"
    checksums different shop.orders

    say "A dry run lists the broken rows. On the replica's host it needs no other flag."
    patcher 4 --dry-run

    say "The repair, with replication running."
    patcher 0
    show replica "SELECT * FROM shop.orders"
    checksums equal shop.orders

    say "The patch log keeps an error from being patched twice."
    echo '$ cat ~/.st-replication-patcher.log'
    cat ~/.st-replication-patcher.log
    patcher 0
}
