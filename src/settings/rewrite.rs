//! A `replicate-rewrite-db` rule, as the operator states it.

use std::str::FromStr;

/// One value of `--replicate-rewrite-db`. `none` states that there is no rule.
#[derive(Clone, Debug)]
pub struct StatedRewrite(pub Option<Rewrite>);

impl FromStr for StatedRewrite {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let rule = text
            .split_once("->")
            .map(|(from, to)| (from.trim(), to.trim()));
        match rule {
            None if text == "none" => Ok(Self(None)),
            Some((from, to)) if !from.is_empty() && !to.is_empty() && !to.contains("->") => {
                let (from, to) = (from.into(), to.into());
                Ok(Self(Some(Rewrite { from, to })))
            }
            _ => Err("write one rule as 'FROM->TO', in quotes, or none"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rewrite {
    pub from: String,
    pub to: String,
}
