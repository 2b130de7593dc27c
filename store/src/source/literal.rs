//! The few Python literals that a `.npy` header is made of.

use super::header::check_dimensions;

/// What is left to parse of a Python literal.
pub(super) struct Literal<'a>(pub(super) &'a str);

impl<'a> Literal<'a> {
    pub(super) fn eat(&mut self, token: &str) -> bool {
        self.0 = self.0.trim_start();
        self.0
            .strip_prefix(token)
            .map(|rest| self.0 = rest)
            .is_some()
    }

    fn expected(&self, what: &str) -> String {
        let found: String = self.0.chars().take(16).collect();
        format!("has {:?} where {what} should be", found.trim_end())
    }

    pub(super) fn expect(&mut self, token: &str) -> Result<(), String> {
        if self.eat(token) {
            Ok(())
        } else {
            Err(self.expected(&format!("'{token}'")))
        }
    }

    /// Parses items up to `close`, with commas between them and perhaps after the last.
    pub(super) fn items(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Result<(), String>,
    ) -> Result<(), String> {
        while !self.eat(close) {
            item(self)?;
            if !self.eat(",") {
                return self.expect(close);
            }
        }
        Ok(())
    }

    pub(super) fn string(&mut self) -> Result<&'a str, String> {
        let quote = ["'", "\""].into_iter().find(|quote| self.eat(quote));
        let (string, rest) = quote
            .and_then(|quote| self.0.split_once(quote))
            .ok_or_else(|| self.expected("a string"))?;
        self.0 = rest;
        Ok(string)
    }

    pub(super) fn boolean(&mut self) -> Result<bool, String> {
        if self.eat("True") {
            Ok(true)
        } else {
            self.expect("False").map(|()| false)
        }
    }

    pub(super) fn tuple(&mut self) -> Result<Vec<u64>, String> {
        let mut numbers = Vec::new();
        self.expect("(")?;
        self.items(")", |text| {
            let rest = text.0.trim_start_matches(|c: char| c.is_ascii_digit());
            let digits = &text.0[..text.0.len() - rest.len()];
            numbers.push(digits.parse().map_err(|_| text.expected("a dimension"))?);
            text.0 = rest;
            // Python 2 marked its long integers.
            text.eat("L");
            Ok(())
        })?;
        check_dimensions(numbers.len() as u64).map(|()| numbers)
    }
}
