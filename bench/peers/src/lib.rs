//! Each program decodes every value in the binlog that it is given, and prints the numbers of
//! rows inserted, updated and deleted.

use std::fs::File;

#[derive(Default)]
pub struct Counts {
    pub inserts: usize,
    pub updates: usize,
    pub deletes: usize,
}

pub fn input() -> File {
    let path = std::env::args_os().nth(1).expect("a binlog is named");
    File::open(path).expect("the binlog opens")
}

impl Counts {
    pub fn print(&self) {
        println!("{} {} {}", self.inserts, self.updates, self.deletes);
    }
}
