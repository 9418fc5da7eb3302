//! What all tests share: running the program, reading its output, and one test per server.

pub mod kinds;
mod output;
mod program;
pub mod scenario;

pub use output::{Finished, RowReport};
pub use program::{Home, Invocation, Running};

/// Makes one test per server of each named `fn(Version)`, called `name::mysql_8_4` and so on.
///
/// | `test_on!(...)` | Servers |
/// |---|---|
/// | `main: a, b` | MariaDB 10.11 and MySQL 8.4 |
/// | `core: a, b` | all eight |
/// | `mariadb: a` or `mysql: a` | that flavour's main version |
/// | `[mariadb_11_8, mysql_5_7]: a` | just those |
///
/// Tests on other than the main two are `#[ignore]`d, and `scripts/test --all-servers` runs them.
macro_rules! test_on {
    (main: $($test:ident),+ $(,)?) => { test_on!([mariadb_10_11, mysql_8_4]: $($test),+); };
    (mariadb: $($test:ident),+ $(,)?) => { test_on!([mariadb_10_11]: $($test),+); };
    (mysql: $($test:ident),+ $(,)?) => { test_on!([mysql_8_4]: $($test),+); };
    (core: $($test:ident),+ $(,)?) => {
        test_on!(
            [mariadb_10_5, mariadb_10_11, mariadb_11_8, mysql_5_7, mysql_8_0_21, mysql_8_0, mysql_8_4, mysql_9_6]:
            $($test),+
        );
    };
    ($servers:tt: $($test:ident),+ $(,)?) => { $(test_on!(@module $test $servers);)+ };

    (@module $test:ident [$($server:ident),+]) => { mod $test { $(test_on!(@on $server $test);)+ } };
    (@on mariadb_10_11 $test:ident) => { test_on!(@main mariadb_10_11 MariaDb10_11 $test); };
    (@on mysql_8_4 $test:ident) => { test_on!(@main mysql_8_4 MySql8_4 $test); };
    (@on mariadb_10_5 $test:ident) => { test_on!(@other mariadb_10_5 MariaDb10_5 $test); };
    (@on mariadb_11_8 $test:ident) => { test_on!(@other mariadb_11_8 MariaDb11_8 $test); };
    (@on mysql_5_7 $test:ident) => { test_on!(@other mysql_5_7 MySql5_7 $test); };
    (@on mysql_8_0_21 $test:ident) => { test_on!(@other mysql_8_0_21 MySql8_0_21 $test); };
    (@on mysql_8_0 $test:ident) => { test_on!(@other mysql_8_0 MySql8_0 $test); };
    (@on mysql_9_6 $test:ident) => { test_on!(@other mysql_9_6 MySql9_6 $test); };
    (@main $name:ident $version:ident $test:ident) => {
        #[test]
        fn $name() {
            super::$test(sandbox::Version::$version);
        }
    };
    (@other $name:ident $version:ident $test:ident) => {
        #[test]
        #[ignore = "scripts/test --all-servers runs it"]
        fn $name() {
            super::$test(sandbox::Version::$version);
        }
    };
}
