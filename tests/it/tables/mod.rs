//! Every kind of table is repaired exactly, or refused with the reason. See [`case`] for adding one.

mod accounts;
mod cascades;
pub mod case;
mod charsets;
mod client_charsets;
mod definitions;
mod engines;
mod indexes;
mod keyless;
mod large;
mod modes;
pub mod random;
mod relatives;
mod row_events;
mod sakila;
mod sequences;
mod swaps;
mod trial;
mod triggers;
mod versioned;

use random::Shape;
use sandbox::{Pair, Setup, Version};

test_on!(core: values, keys, random_values, guards, schema_changes);
test_on!(core: values_as_row_events, keys_as_row_events, random_values_as_row_events, random_values_without_a_key);
test_on!(main: random_values_in_myisam, random_values_without_a_key_as_row_events);
test_on!(main: foreign_keys, with_full_metadata, under_awkward_server_settings);

fn run_file(pair: &Pair, file: &str) {
    trial::run(pair, case::read(file));
}

fn values(version: Version) {
    run_file(&Pair::start(version), "values");
}

fn keys(version: Version) {
    run_file(&Pair::start(version), "keys");
}

fn guards(version: Version) {
    run_file(&Pair::start(version), "guards");
}

fn foreign_keys(version: Version) {
    run_file(&Pair::start(version), "foreign_keys");
}

fn schema_changes(version: Version) {
    run_file(&Pair::start(version), "schema_changes");
}

fn values_as_row_events(version: Version) {
    let cases = case::read("values")
        .into_iter()
        .filter_map(|case| case.with_triggers(version));
    trial::run(&Pair::start(version), cases);
}

fn keys_as_row_events(version: Version) {
    let cases = case::read("keys")
        .into_iter()
        .filter_map(|case| case.with_triggers(version));
    trial::run(&Pair::start(version), cases);
}

/// `ST_SEEDS=100..500` tries other seeds.
fn run_random(version: Version, shape: Shape, adapt: impl Fn(case::Case) -> Option<case::Case>) {
    let seeds = std::env::var("ST_SEEDS").unwrap_or("0..12".to_owned());
    let (first, end) = seeds.split_once("..").unwrap();
    let seeds = first.parse().unwrap()..end.parse().unwrap();
    let cases = seeds.filter_map(|seed| adapt(random::case(version, seed, shape)));
    trial::run(&Pair::start(version), cases);
}

fn random_values(version: Version) {
    run_random(version, Shape::Keyed, Some);
}

fn random_values_as_row_events(version: Version) {
    run_random(version, Shape::Keyed, |case| case.with_triggers(version));
}

fn random_values_without_a_key(version: Version) {
    // The applier of MySQL 5.7.20 crashes by itself on these tables' minimal images.
    let image = (version == Version::MySql5_7).then(|| "FULL".to_owned());
    run_random(version, Shape::Keyless, |mut case| {
        case.image = image.clone();
        Some(case)
    });
}

fn random_values_without_a_key_as_row_events(version: Version) {
    run_random(version, Shape::Keyless, |case| case.with_triggers(version));
}

fn random_values_in_myisam(version: Version) {
    run_random(version, Shape::MyIsam, Some);
}

/// The table maps then carry names, signedness and labels, which must agree with the definitions.
fn with_full_metadata(version: Version) {
    let pair = Pair::start(version);
    pair.source.run("SET GLOBAL binlog_row_metadata = FULL");
    trial::run(&pair, full_images_of("values"));
}

fn under_awkward_server_settings(version: Version) {
    let pair = Setup::new(version).start();
    let mut settings = "SET GLOBAL sql_mode = 'ANSI,TRADITIONAL,NO_BACKSLASH_ESCAPES,\
        PAD_CHAR_TO_FULL_LENGTH', GLOBAL character_set_client = gbk, \
        GLOBAL character_set_results = latin1, GLOBAL character_set_connection = utf16, \
        GLOBAL sql_quote_show_create = OFF, GLOBAL sql_safe_updates = ON, GLOBAL sql_select_limit = 1"
        .to_owned();
    if version.is_mysql() {
        settings += ", GLOBAL show_gipk_in_create_table_and_information_schema = OFF";
    }
    let trial = trial::Trial::prepare(
        &pair,
        full_images_of("values").chain(full_images_of("keys")),
    );
    let undo = settings.split("GLOBAL ").skip(1).map(|setting| {
        let name = setting.split(' ').next().unwrap();
        format!("SET GLOBAL {name} = DEFAULT;")
    });
    let undo: String = undo.collect();
    pair.source
        .run(format!("{settings}, GLOBAL time_zone = '-09:30'"));
    pair.replica
        .run(format!("{settings}, GLOBAL time_zone = '+13:00'"));
    let repairs = trial.repair();
    pair.source.run(&undo);
    pair.replica.run(&undo);
    trial.judge(&repairs);
}

fn full_images_of(file: &str) -> impl Iterator<Item = case::Case> {
    case::read(file).into_iter().map(|mut case| {
        case.image.get_or_insert_with(|| "FULL".to_owned());
        case
    })
}
