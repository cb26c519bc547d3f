;; Drones inspect an energy site. Model-written.
(define (domain drone-survey)
  (:requirements :strips :typing :negative-preconditions :equality :universal-preconditions)
  (:types drone site sensor - object turbine array - site)
  (:constants base - site camera thermal-imager - sensor)
  (:predicates
    (at ?d - drone ?s - site)
    (airborne ?d - drone)
    (charged ?d - drone)
    (mounted ?x - sensor ?d - drone)
    (in-store ?x - sensor)
    (has-payload ?d - drone)
    (no-fly ?s - site)
    (running ?t - turbine)
    (photographed ?s - site)
    (scanned ?s - site)
    (holds-data ?d - drone ?s - site)
    (uploaded ?s - site))

  (:action launch
    :parameters (?d - drone)
    :precondition (and (at ?d base) (charged ?d) (not (airborne ?d)))
    :effect (and (airborne ?d) (not (charged ?d))))

  (:action land
    :parameters (?d - drone)
    :precondition (and (at ?d base) (airborne ?d))
    :effect (and (not (airborne ?d))))

  (:action fly
    :parameters (?d - drone ?from ?to - site)
    :precondition (and (at ?d ?from) (airborne ?d) (not (no-fly ?to)) (not (= ?from ?to)))
    :effect (and (at ?d ?to) (not (at ?d ?from))))

  (:action charge
    :parameters (?d - drone)
    :precondition (and (not (airborne ?d)) (not (charged ?d)))
    :effect (and (charged ?d)))

  (:action mount
    :parameters (?x - sensor ?d - drone)
    :precondition (and (in-store ?x) (not (airborne ?d)) (not (has-payload ?d)))
    :effect (and (mounted ?x ?d) (has-payload ?d) (not (in-store ?x))))

  (:action remove
    :parameters (?x - sensor ?d - drone)
    :precondition (and (mounted ?x ?d) (not (airborne ?d)))
    :effect (and (in-store ?x) (not (mounted ?x ?d)) (not (has-payload ?d))))

  (:action stop
    :parameters (?t - turbine)
    :precondition (and (running ?t))
    :effect (and (not (running ?t))))

  (:action start
    :parameters (?t - turbine)
    :precondition (and (not (running ?t)) (forall (?d - drone) (not (at ?d ?t))))
    :effect (and (running ?t)))

  (:action photograph
    :parameters (?t - turbine ?d - drone)
    :precondition (and (at ?d ?t) (mounted camera ?d) (not (running ?t)))
    :effect (and (photographed ?t) (holds-data ?d ?t)))

  (:action scan
    :parameters (?a - array ?d - drone)
    :precondition (and (at ?d ?a) (mounted thermal-imager ?d))
    :effect (and (scanned ?a) (holds-data ?d ?a)))

  (:action upload
    :parameters (?s - site ?d - drone)
    :precondition (and (holds-data ?d ?s) (not (airborne ?d)))
    :effect (and (uploaded ?s) (not (holds-data ?d ?s)))))
