<?php
// `GET /?SECONDS` takes that long; `GET /?KIND` is a job in the ledger.
require __DIR__ . '/ledger.php';

set_time_limit(0);
$query = $_SERVER['QUERY_STRING'];
is_numeric($query) ? sleep((int) $query) : job($query);
echo 'done';
