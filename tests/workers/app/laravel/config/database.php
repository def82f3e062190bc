<?php
return ['redis' => ['default' => ['url' => getenv('REDIS_URL'), 'port' => 6379]]];
