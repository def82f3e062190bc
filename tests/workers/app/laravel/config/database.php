<?php
return ['redis' => ['default' => ['url' => getenv('REDIS_URL')]]];
