//! Triggers, foreign keys, no key and other engines, healed before the applier comes to them.

use sandbox::Version;

use super::{LOCAL, Rig, STREAM, strict};
use crate::support::kinds::{self, ALLOW_ALL, Kind};

test_on!(core: each_kind_of_table_is_healed);
test_on!(main: healthy_tables_are_not_written, the_stream_carries_no_repair_that_cannot_roll_back);

fn serving(version: Version, method: [&str; 2], kinds: &[Kind]) -> Rig {
    let rig = Rig::of(strict(version));
    kinds::create(&rig.pair, kinds);
    rig.serving(&[method, ALLOW_ALL].concat())
}

fn each_kind_of_table_is_healed(version: Version) {
    for (method, kinds) in [
        (LOCAL, Kind::all(version)),
        (STREAM, Kind::transactional(version)),
    ] {
        let mut rig = serving(version, method, &kinds);
        kinds::damage(&rig.pair, &kinds);
        kinds::change(&rig.pair, &kinds);
        kinds::assert_same(&rig.pair);
        assert_eq!(rig.conclude().count("refused"), 0, "{method:?}");
    }
}

fn healthy_tables_are_not_written(version: Version) {
    for method in [LOCAL, STREAM] {
        let mut rig = Rig::of(strict(version)).serving(&[method, ALLOW_ALL].concat());
        let all = Kind::all(version);
        for kind in &all {
            rig.pair.source.run(format!("{} DO 0", kind.schema));
        }
        kinds::change(&rig.pair, &all);
        kinds::assert_same(&rig.pair);
        let run = rig.conclude();
        assert_eq!(
            ["repaired", "refused"].map(|it| run.count(it)),
            [0, 0],
            "{method:?}"
        );
    }
}

fn the_stream_carries_no_repair_that_cannot_roll_back(version: Version) {
    let myisam = &Kind::locked(version)[..1];
    let mut rig = serving(version, STREAM, myisam);
    kinds::damage(&rig.pair, myisam);
    kinds::change(&rig.pair, myisam);
    rig.proxy().wait_for_output("use --repair-on local");
    assert_eq!(rig.pair.channel().wait_for_error(), 1032);
}
