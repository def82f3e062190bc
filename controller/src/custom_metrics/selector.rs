//! A label selector as it comes in a query: `app=a,tier in (x, y),!canary`.

use idlefirst_core::text::quoted;
use kube::core::{Expression, Selector};

pub fn parse(text: &str) -> Result<Selector, String> {
    let mut in_set = false;
    let terms = text.split(|c| {
        in_set = c == '(' || (in_set && c != ')');
        c == ',' && !in_set
    });
    let wrong = |term: &str| format!("{} is not a label selector: write it like app=a or tier in (x, y)", quoted(term));
    if text.trim().is_empty() {
        return Ok(Default::default());
    }
    terms.map(|term| expression(term.trim()).ok_or_else(|| wrong(term))).collect()
}

fn expression(term: &str) -> Option<Expression> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
    let value = |text: &str| Some(text.trim().to_owned()).filter(|text| text.chars().all(is_word));
    let set =
        |text: &str| text.trim().strip_prefix('(')?.strip_suffix(')')?.split(',').map(value).collect::<Option<_>>();
    if let Some(key) = term.strip_prefix('!') {
        return value(key).filter(|key| !key.is_empty()).map(Expression::DoesNotExist);
    }
    let (key, rest) = term.split_at(term.find(|c| !is_word(c)).unwrap_or(term.len()));
    let (key, rest) = (Some(key.to_owned()).filter(|key| !key.is_empty())?, rest.trim_start());
    Some(if rest.is_empty() {
        Expression::Exists(key)
    } else if let Some(text) = rest.strip_prefix("!=") {
        Expression::NotEqual(key, value(text)?)
    } else if let Some(text) = rest.strip_prefix("==").or(rest.strip_prefix('=')) {
        Expression::Equal(key, value(text)?)
    } else if let Some(text) = rest.strip_prefix("notin") {
        Expression::NotIn(key, set(text)?)
    } else {
        Expression::In(key, set(rest.strip_prefix("in")?)?)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use kube::core::SelectorExt;

    #[test]
    fn every_form_selects_as_kubernetes_does() {
        let labels = [("app", "a"), ("x.io/tier", "web")].map(|(key, value)| (key.into(), value.into())).into();
        let selects = |text: &str| parse(text).unwrap().matches(&labels);
        for text in
            ["", " ", "app=a", "app == a", "app!=b", "app", "!z", "z!=a", "z notin (a)", "x.io/tier in (db, web),app"]
        {
            assert!(selects(text), "{text}");
        }
        for text in ["app=b", "app=", "app!=a", "z", "!app", "app notin (a,b)", "app=a, x.io/tier in (db)"] {
            assert!(!selects(text), "{text}");
        }
    }

    #[test]
    fn what_is_no_selector_is_refused_rather_than_read_as_everything() {
        for text in ["=a", "!", "app=a,", "app in a", "app in (a", "app a", "app=a b", "app>1", "app=é", "!app=a"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
